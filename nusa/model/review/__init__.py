"""A batch as a whole: is something new turning up, and what is it?"""
