"""Prints each element of an XML file with each pair of its neighbouring children."""

import itertools
import sys
from xml.etree import ElementTree

for parent in ElementTree.parse(sys.argv[1]).iter():
    tags = ["(start)", *(child.tag for child in parent), "(end)"]
    for before, after in itertools.pairwise(tags):
        print(parent.tag, before, after)
