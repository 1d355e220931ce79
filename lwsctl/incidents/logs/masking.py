"""Hides well-known kinds of secrets in log text. It cannot know every one."""

import re

MASK = "[masked]"

# What a pattern's first group matches is kept.
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"()(?s:-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----.{0,8000}?(?:-----END [A-Z ]{0,30}PRIVATE KEY-----|\Z))",
        r"()\b(?:hf_[A-Za-z0-9]{20}|gh[pousr]_[A-Za-z0-9]{20}|(?:github_pat_|glpat-|nvapi-|sk-|xox[abprs]-)[\w-]{16})[\w-]*+",
        r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}+|ya29\.[\w.-]{20,}+|wandb_v1_[\w-]{20,}+)",
        r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
        r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)",
        r"(?i)(\b(?:bearer|authorization\W{1,5}(?:basic|token)) )[\w.~+/=-]{8,}+",
        r"(?i)([?&](?:sig|signature|x-amz-signature|x-amz-credential|x-goog-signature)=)[^\s&'\"]++",
        r"(?i)((?:password|passwd)['\"]?(?:=|: ?)['\"]?)(?!none\b|null\b)[^\s'\",]++",
        r"(?i)((?:token|secret|(?:api|access|secret|account)[_-]?key)['\"]?(?:=|: ?)\[?['\"]?)[\w.~+/=-]{12,}+",
        r"(?i)(--[\w-]{0,30}(?:token|password|secret|api-key) )[^\s-]\S{5,}+",
    )
]


def masked(text: str) -> str:
    for pattern in _SECRETS:
        text = pattern.sub(rf"\1{MASK}", text)
    return text
