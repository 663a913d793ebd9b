import unittest

from invoice import due_date


class DueDate(unittest.TestCase):
    def test_longer_terms_fall_due_later(self):
        self.assertLess(due_date(1), due_date(30))
