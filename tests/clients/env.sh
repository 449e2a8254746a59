# shellcheck shell=sh
# Source this from the repository's root. It lets the tests find the real MCP clients and servers.
# shellcheck source=scripts/packages.sh
. scripts/packages.sh
export CLIENTS_HOME="${CLIENTS_HOME:-$TASKRAFT_CACHE/clients}"
export PATH="$CLIENTS_HOME/node/bin:$PATH:/usr/sbin"
export FASTMCP_CHECK_FOR_UPDATES=off FASTMCP_TELEMETRY_MODE=off FASTMCP_SHOW_SERVER_BANNER=false PYTHONDONTWRITEBYTECODE=1
export NO_UPDATE_NOTIFIER=1 npm_config_update_notifier=false NO_PROXY=127.0.0.1,localhost no_proxy=127.0.0.1,localhost
