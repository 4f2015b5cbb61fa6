"""The plots of the report and of the dashboard: functions from a Run to panels."""
