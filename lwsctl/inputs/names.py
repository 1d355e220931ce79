"""Kubernetes' rules for names and label keys."""

import re

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*")
_LABEL_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?")


def is_subdomain(text: str) -> bool:
    """The rule for most object names."""
    return len(text) <= 253 and _SUBDOMAIN.fullmatch(text) is not None


def is_dns_label(text: str) -> bool:
    """The rule for namespaces."""
    return len(text) <= 63 and "." not in text and is_subdomain(text)


def is_label_value(text: str) -> bool:
    return text == "" or (len(text) <= 63 and _LABEL_NAME.fullmatch(text) is not None)


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return bool(name) and is_label_value(name) and (not slash or is_subdomain(prefix))


def is_leading(name: str) -> bool:
    """Whether a pod's or a role's name says that it comes before its peers."""
    return re.search(r"(?:^|-)(?:master|leader|ldr|head|launcher|chief)(?:-|$)", name) is not None
