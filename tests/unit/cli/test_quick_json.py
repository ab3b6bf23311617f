import json
import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from accelyard.client import quick_json

SCALARS = st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e99, 1e99)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner))
WITHOUT_JSON = """
import sys
from accelyard.client import quick_json
for content in (b'{"cut', b"<html>", b"[1] 2", b"\\xff"):
    sys.modules.pop("json.decoder", None), sys.modules.pop("json", None)
    try:
        sys.exit(f"read {quick_json.loads(content)}")
    except ValueError:
        pass
"""


@settings(derandomize=True, deadline=None, max_examples=50)
@given(VALUES)
def test_it_agrees_with_the_standard_library(value):
    assert json.loads(quick_json.dumps(value)) == value
    assert quick_json.loads(json.dumps(value, ensure_ascii=False).encode()) == value


def test_what_is_no_json_is_a_value_error_also_where_json_is_not_loaded():
    subprocess.run([sys.executable, "-c", WITHOUT_JSON], check=True)
