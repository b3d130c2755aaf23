"""The one way that a file becomes tensors: ours, a backbone's, or another library's."""
