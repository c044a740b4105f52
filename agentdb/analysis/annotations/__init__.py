"""What the lines of a file have to show for a run, a position in it and a run to compare with.

A front end keeps a `viewer.Viewer` for each store and renders what it returns. Lines count from 1.
"""
