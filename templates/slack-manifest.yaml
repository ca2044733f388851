# Paste this at https://api.slack.com/apps: Create New App, From a manifest. It uses socket mode.
# For HTTP mode, set socket_mode_enabled to false and fill in both request_url lines.
display_information:
  name: dAvePi Agent
  description: Ask about your business data, and change it with your approval.
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: davepi
    always_online: true
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - chat:write
      - im:history
      - im:write
      - users:read
      # Optional: CSV files and chart images.
      - files:write
      # Optional: the files and voice clips that people send.
      - files:read
      # Optional: the thread above a question, in public channels, private channels and group messages.
      - channels:history
      - groups:history
      - mpim:history
      # Optional: lets tasks and watches notice that their channel has since been shared with another organisation.
      - channels:read
      - groups:read
settings:
  event_subscriptions:
    # request_url: https://agent.example.com/slack/events
    bot_events:
      - app_mention
      - message.im
  interactivity:
    is_enabled: true
    # request_url: https://agent.example.com/slack/events
  socket_mode_enabled: true
  org_deploy_enabled: false
  token_rotation_enabled: false
