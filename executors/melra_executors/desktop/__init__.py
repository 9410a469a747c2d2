"""The executor of a desktop. Unlike most, it has a library: jeepney, for D-Bus."""
