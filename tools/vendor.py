"""Copies the console's third-party files, with their licences, from npm's packages. Run it to change a version."""

import gzip
import subprocess
import tarfile
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "src/freshrec/serving/console/vendor"
FILES = {  # for each package, the name here of each of its files
    "uplot@1.6.32": {
        "dist/uPlot.iife.min.js": "uplot.js.gz",
        "dist/uPlot.min.css": "uplot.css.gz",
        "LICENSE": "uplot.LICENSE.txt",
    },
    "swagger-ui-dist@5.36.0": {
        "swagger-ui-bundle.js": "swagger-ui.js.gz",
        "swagger-ui.css": "swagger-ui.css.gz",
        "LICENSE": "swagger-ui.LICENSE.txt",
        "NOTICE": "swagger-ui.NOTICE.txt",
        "swagger-ui-bundle.js.LICENSE.txt": "swagger-ui-bundle.js.LICENSE.txt",
    },
}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for package, names in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["npm", "pack", "--silent", package], cwd=folder, check=True)
            with tarfile.open(next(Path(folder).iterdir())) as archive:
                for source, name in names.items():
                    content = archive.extractfile(f"package/{source}").read()
                    (FOLDER / name).write_bytes(gzip.compress(content, mtime=0) if name.endswith(".gz") else content)


if __name__ == "__main__":
    main()
