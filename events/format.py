"""The version of everything that Muster stores: the data folder, each record and each snapshot.

It rises whenever one of them can hold something that the release before would not understand.
"""

FORMAT = 2
RELEASE = "0.2.0"
