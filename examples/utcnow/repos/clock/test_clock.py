import time
import unittest

from clock import year


class Year(unittest.TestCase):
    def test_it_is_the_year_in_utc(self):
        self.assertEqual(year(), time.gmtime().tm_year)
