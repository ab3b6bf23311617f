"""INI files, as Cyborg reads them, to frozen settings."""
