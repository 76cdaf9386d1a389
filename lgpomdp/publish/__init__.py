"""What a chapter calls to publish its results, claims and verdicts. Needs the ``book`` extra.

``runs`` executes chapters, and ``sphinx`` renders them.
"""
