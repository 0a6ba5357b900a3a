"""How a site judges a job before any sum leaves. `judgement` is the way in."""
