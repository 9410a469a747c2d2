"""One module for each command. Heavy imports happen only where they are used."""
