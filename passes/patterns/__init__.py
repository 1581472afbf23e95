"""One small pattern for each op. Importing a file registers its patterns."""

import importlib
import pkgutil

for _folder in ("indexing", "repairs", "composed"):
    for _file in pkgutil.iter_modules([f"{__path__[0]}/{_folder}"]):
        importlib.import_module(f".{_folder}.{_file.name}", __name__)
