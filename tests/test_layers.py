import ast
from pathlib import Path

import multiscaledet

# Each may import only from those after it.
LAYERS = ["__main__", "__init__", "cli", "engine", "inference", "evaluation", "published", "checkpoint"]
LAYERS += ["data", "modeling", "ops", "config", "hardware", "logs", "files", "errors"]


def test_imports_run_one_way():
    package = Path(multiscaledet.__file__).parent
    for path in package.rglob("*.py"):
        own = path.relative_to(package).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(own):
                for name in [node.module] if node.module else [alias.name for alias in node.names]:
                    assert LAYERS.index(name.partition(".")[0]) >= LAYERS.index(own[0]), f"{path} imports {name}"
