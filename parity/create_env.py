# /// script
# dependencies = ["py-rattler", "pyyaml"]
# ///
"""Install an environment file's conda packages into a folder, with no conda present."""

import argparse
import asyncio
import subprocess
from pathlib import Path

import yaml
from rattler import VirtualPackage, install, solve


async def create(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_bytes())
    records = await solve(
        environment["channels"], environment["dependencies"], virtual_packages=VirtualPackage.detect()
    )
    print(f"Installing {len(records)} packages into {prefix}")
    await install(records, prefix.resolve(), show_progress=False)
    # Unlike conda, the installer leaves pure-Python packages uncompiled, which slows every start where Python may not
    # write its caches. A few files are not meant to compile, hence no check.
    packages = [str(path) for path in prefix.glob("lib/python3*/site-packages") if not path.parent.is_symlink()]
    subprocess.run(
        [prefix / "bin/python", "-W", "ignore", "-m", "compileall", "-qq", "-j0", "-x", "/tests?/", *packages]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment_file", type=Path)
    parser.add_argument("prefix", type=Path)
    arguments = parser.parse_args()
    asyncio.run(create(arguments.environment_file, arguments.prefix))
