package dev.agentquota.store.jdbc.support;

import java.io.File;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** A MySQL server, used instead of MariaDB only with {@code -Dmysql}, because Debian does not package MySQL. */
final class MySqlServer extends DatabaseServer {
    private static final int UNKNOWN_THREAD_ERROR_CODE = 1094;

    private List<String> buildCommand(String... arguments) {
        List<String> command = new ArrayList<>(List.of(
                findProgram("mysqld", "mysql-server", Stream.of(new File("/usr/sbin"))),
                "--no-defaults",
                "--datadir=" + directory.resolve("data"),
                "--innodb-flush-log-at-trx-commit=2",
                "--skip-log-bin"));
        if (isRoot()) {
            command.add("--user=root");
        }
        command.addAll(List.of(arguments));
        return command;
    }

    @Override
    void initializeDataDirectory() {
        runCommand(buildCommand("--initialize-insecure"));
    }

    @Override
    List<String> getStartCommand() {
        return buildCommand(
                "--bind-address=127.0.0.1",
                "--port=" + port,
                "--socket=" + directory.resolve("socket"),
                "--mysqlx=OFF");
    }

    @Override
    void killProcess(Process server) {
        server.destroyForcibly();
    }

    /** Disables TLS so that a proxy can inspect the traffic. */
    @Override
    public String getUrl(int targetPort) {
        return "jdbc:mysql://127.0.0.1:" + targetPort
                + "/test?user=root&createDatabaseIfNotExist=true&sslMode=DISABLED";
    }

    @Override
    public void dropConnections() {
        for (String id : executeSql(
                getUrl(),
                "SELECT id FROM information_schema.processlist WHERE db = 'test' AND id <> CONNECTION_ID()")) {
            try {
                executeSql(getUrl(), "KILL " + id);
            } catch (IllegalStateException e) {
                if (!(e.getCause() instanceof SQLException cause
                        && cause.getErrorCode() == UNKNOWN_THREAD_ERROR_CODE)) {
                    throw e;
                }
            }
        }
    }
}
