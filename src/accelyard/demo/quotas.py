"""The demo's quotas. There is no default, so the admin's own claims have no limit."""

from accelyard.model.quotas.changes import QuotaChange

QUOTAS = (
    QuotaChange(project_id="foundation-models", cards=32, longest="30d"),
    QuotaChange(project_id="foundation-models", model="h100", cards=24),
    QuotaChange(project_id="vision", cards=12, cards_per_user=8),
    QuotaChange(project_id="speech", cards=8, cards_per_user=4, longest="14d"),
    QuotaChange(project_id="ranking", cards=12),
    QuotaChange(project_id="design-studio", cards=4),
    QuotaChange(project_id="design-studio", model="h100", cards=0),
    QuotaChange(project_id="platform-ci", cards=8),
)
