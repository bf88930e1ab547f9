"""Named forms of a node that some compiler cannot take, such as "Pad in the mode `wrap`".

A form is a test on one node, and says nothing of any compiler. Targets list the forms that they refuse or misread,
and rules name the forms that they remove. That is all that the two know of each other.
"""
