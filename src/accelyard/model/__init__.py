"""Types, errors, state rules and pure decisions. Nothing here does any input or output."""
