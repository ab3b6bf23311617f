"""Commands and wiring. A command imports what it runs only when it runs, so help is quick."""
