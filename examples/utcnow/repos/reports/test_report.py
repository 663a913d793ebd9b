import unittest

from report import title


class Title(unittest.TestCase):
    def test_it_ends_with_a_date(self):
        self.assertRegex(title("Sales"), r"^Sales, \d{4}-\d\d-\d\d$")
