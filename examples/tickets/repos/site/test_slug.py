import unittest

import slug


class Slug(unittest.TestCase):
    def test_spaces(self):
        self.assertEqual(slug.slug("a  b"), "a-b")
