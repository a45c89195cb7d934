"""Gives an unpacked wheel the licences of the conda packages whose libraries it bundles."""

import json
import re
import shutil
import sys
from pathlib import Path

# libgomp's package has only the exception to this licence.
GPL_3 = Path("/usr/share/common-licenses/GPL-3")


def licenses_of(package: dict[str, str], prefix: Path) -> list[Path]:
    listed = [prefix / file for file in package["files"] if file.startswith("share/licenses/")]
    unpacked = Path(package["extracted_package_dir"], "info/licenses").rglob("*")
    found = [file for file in (*listed, *unpacked) if file.is_file()]
    if not found:
        sys.exit(f"{package['name']} has no licence file; remove {prefix}, and build again")
    return [*found, GPL_3] if "GCC-exception" in package["license"] else found


def main(prefix: Path, wheel: Path) -> None:
    packages = [json.loads(file.read_bytes()) for file in prefix.glob("conda-meta/*.json")]
    owners = {file: package for package in packages for file in package["files"]}
    (info,) = wheel.glob("*.dist-info")
    lines = ["These libraries are conda-forge's builds, whose recipes name their sources.", ""]
    for library in sorted(wheel.glob("*.libs/*")):
        package = owners["lib/" + re.sub(r"-[0-9a-f]{8}\.so", ".so", library.name)]
        (folder := info / "licenses" / package["name"]).mkdir(parents=True, exist_ok=True)
        for file in licenses_of(package, prefix):
            shutil.copyfile(file, folder / file.name)
        lines += [f"{library.name}: {package['name']} {package['version']}, {package['license']}"]
    (info / "licenses/BUNDLED").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
