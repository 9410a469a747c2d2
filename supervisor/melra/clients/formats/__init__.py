"""Editing a configuration file's text in place.

Libraries that load a file and write it out again change its line ends, spacing or order, so each format here
finds where its values lie and splices the text. `document` checks every result.

No pattern here repeats a group possessively, which Python gets wrong before 3.11.5.
"""
