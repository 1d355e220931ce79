"""Hides well-known kinds of secrets in text that a container wrote. It cannot know every one."""

import re

MASK = "[masked]"

# What a pattern's first group matches is kept.
_SECRETS = [
    re.compile(pattern)
    for pattern in (
        r"()-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----(?:[^-]|-(?!----)){0,8000}+"
        r"(?:-----END [A-Z ]{0,30}PRIVATE KEY-----)?",
        r"()\b(?:hf_[A-Za-z0-9]{20}|gh[pousr]_[A-Za-z0-9]{20}|(?:github_pat_|glpat-|nvapi-|sk-|xox[abprs]-)[\w-]{16})[\w-]*+",
        r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}+|ya29\.[\w.-]{20,}+|wandb_v1_[\w-]{20,}+)",
        r"()(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
        r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)",
        r"(?i)(\b(?:bearer|authorization\W{1,5}(?:basic|token)) )[\w.~+/=-]{8,}+",
        r"(?i)([?&](?:sig|signature|x-amz-signature|x-amz-credential|x-goog-signature)=)[^\s&'\"]++",
        r"(?i)((?:password|passwd)['\"]?(?:=|: ?)['\"]?)(?!none\b|null\b)[^\s'\",]++",
        r"(?i)((?:token|secret|(?:api|access|secret|account)[_-]?key)['\"]?(?:=|: ?)\[?['\"]?)[\w.~+/=-]{12,}+",
        r"(?i)(--\w[\w-]{0,30}?(?:token|password|secret|api-key) |--(?:token|password|secret|api-key) )[^\s-]\S{5,}+",
    )
]
# Every secret above holds one of these, and most text holds none.
_MARKS = (
    *("key", "token", "secret", "passw", "bearer", "authorization", "sig", "credential", "://", "eyj", "ya29"),
    *("hf_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "_pat_", "glpat-", "nvapi-", "sk-", "xox"),
    *("akia", "asia", "aiza", "wandb_"),
)


def masked(text: str) -> str:
    lower = text.lower()
    for pattern in _SECRETS if any(mark in lower for mark in _MARKS) else ():
        text = pattern.sub(rf"\1{MASK}", text)
    return text
