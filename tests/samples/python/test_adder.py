import unittest

import adder


class Adding(unittest.TestCase):
    def test_adds(self):
        self.assertEqual(adder.add(2, 3), 5)
