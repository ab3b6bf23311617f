"""Run a server as several processes: their parent, their messages and the memory they share."""
