"""Hides well-known kinds of secrets in text that a container wrote. It cannot know every one."""

import re

MASK = "[masked]"

# JSON that is held in JSON has backslashes before its quotes.
_QUOTE = r"""(?:\\{0,7}['"])?"""
_IS = rf"{_QUOTE}(?: ?= ?|: ?)\[?{_QUOTE}"
_KEY = r"(?:api|access|secret|account|private)[_-]?key"
_NAME = rf"(?:token|secret|{_KEY})"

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
        r"(\bhttps?://)[\w.~%+=-]{8,500}+(?=@)",
        r"(?i)(\b(?:bearer|authorization\W{1,5}(?:basic|token)) )[\w.~+/=-]{8,}+",
        r"(?i)([?&](?:sig|signature|x-amz-signature|x-amz-credential|x-goog-signature)=)[^\s&'\"]++",
        rf"(?i)((?:password|passwd){_IS})(?!none\b|null\b)[^\s'\",\\][^\s'\",]*+",
        rf"(?i)({_NAME}{_IS})[\w.~+/=-]{{12,}}+",
        rf"(?i)({_KEY}{_IS})(?!none\b|null\b|true\b|false\b)[\w.~+/=-]{{4,}}+",
        # --api-key X, and ['--api-key', 'X']. The look ahead spares a search from each dash of a ruled line.
        rf"(?i)(--(?=\w)[\w-]{{0,30}}?(?:password|{_NAME})(?: |{_QUOTE}, ?{_QUOTE}))[^\s'\"\\-][^\s'\"\\]{{3,}}+",
        # {"name": "AWS_SECRET_ACCESS_KEY", "value": "X"}, and the same in YAML
        rf"(?i)(name{_IS}\w{{0,40}}?(?:password|passwd|{_NAME})(?:_id)?{_QUOTE},?\s{{0,40}}{_QUOTE}value{_IS})[^\s'\"\\]++",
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
