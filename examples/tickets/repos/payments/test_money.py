import unittest

import money


class Money(unittest.TestCase):
    def test_tax(self):
        self.assertEqual(money.tax(1000), 200)
