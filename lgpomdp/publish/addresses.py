"""The public addresses of the site and the repository, where the build is told them."""

import os


def get_site_url() -> str | None:
    """The value of ``LGPOMDP_SITE_URL`` with one trailing slash, or None."""
    url = os.environ.get("LGPOMDP_SITE_URL")
    return f"{url.rstrip('/')}/" if url else None


def get_repository_url() -> str | None:
    """The value of ``LGPOMDP_REPOSITORY_URL``, or None."""
    return os.environ.get("LGPOMDP_REPOSITORY_URL") or None


def get_page_url(page: str, anchor: str = "") -> str | None:
    """The absolute URL of a page of the book, or None if the site's address is unknown."""
    site_url = get_site_url()
    return site_url and f"{site_url}{page}.html#{anchor}".removesuffix("#")
