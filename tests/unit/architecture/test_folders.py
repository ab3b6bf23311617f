from collections import Counter
from pathlib import Path

import accelyard

SOURCE = Path(accelyard.__file__).parent


def test_no_folder_but_the_store_has_more_than_twenty_modules():
    modules = Counter(str(path.parent.relative_to(SOURCE)) for path in SOURCE.rglob("*.py"))
    modules.pop("store/migrations/versions")  # That is a history, which can only grow.
    assert {folder for folder, count in modules.items() if count > 20} == {"store"}
