# Locates and initializes store servers. Sourced by scripts/demo and scripts/soak, which must define the function fail.

find_redis() {
  command -v redis-server || command -v valkey-server || fail "needs redis-server or valkey-server on PATH"
}

# Prints the directory that contains the PostgreSQL binaries.
find_postgres() {
  local initdb_path
  initdb_path=$(command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1) ||
    fail "needs PostgreSQL's initdb and postgres on PATH. On Debian: sudo apt-get install postgresql"
  dirname "$(realpath "$initdb_path")"
}

# init_postgres BIN_DIRECTORY WORK_DIRECTORY: runs initdb in WORK_DIRECTORY/postgres for the user demo, and sets
# postgres_command to the command line that starts the server.
init_postgres() {
  local data_directory=$2/postgres run_as_user=()
  mkdir "$data_directory"
  if ((EUID == 0)); then # PostgreSQL refuses to run as root
    run_as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
    chmod o+x "$2"
    chown 65534 "$data_directory"
  fi
  ${run_as_user[@]+"${run_as_user[@]}"} "$1/initdb" -D "$data_directory" -U demo -A trust --no-locale --no-sync >"$2/initdb.log" 2>&1 ||
    fail "PostgreSQL's initdb failed: $(tail -n 5 "$2/initdb.log")"
  postgres_command=(${run_as_user[@]+"${run_as_user[@]}"} "$1/postgres" -D "$data_directory" -h 127.0.0.1 -k '')
}
