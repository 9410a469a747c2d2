"""The executor that holds a browser. Nothing else imports Playwright."""
