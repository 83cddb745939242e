package dev.agentquota.store.jdbc.support;

import java.io.File;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

final class MariaDbServer extends DatabaseServer {
    private final List<String> options;

    MariaDbServer(String... options) {
        this.options = List.of(options);
    }

    private List<String> buildCommand(String programName, String... arguments) {
        List<String> command = new ArrayList<>(List.of(
                findProgram(programName, "mariadb-server", Stream.of(new File("/usr/sbin"))),
                "--no-defaults",
                "--datadir=" + directory.resolve("data"),
                "--innodb-log-file-size=16M",
                "--innodb-flush-log-at-trx-commit=2"));
        if (isRoot()) {
            command.add("--user=root");
        }
        command.addAll(options);
        command.addAll(List.of(arguments));
        return command;
    }

    @Override
    void initializeDataDirectory() {
        runCommand(
                buildCommand("mariadb-install-db", "--auth-root-authentication-method=normal", "--skip-name-resolve"));
    }

    @Override
    List<String> getStartCommand() {
        return buildCommand(
                "mariadbd",
                "--bind-address=127.0.0.1",
                "--port=" + port,
                "--socket=" + directory.resolve("socket"),
                "--skip-name-resolve");
    }

    @Override
    void killProcess(Process server) {
        server.destroyForcibly();
    }

    @Override
    public String getUrl(int targetPort) {
        return "jdbc:mariadb://127.0.0.1:" + targetPort + "/test?user=root";
    }

    @Override
    public void dropConnections() {
        executeSql(getUrl(), """
                BEGIN NOT ATOMIC
                  DECLARE CONTINUE HANDLER FOR SQLEXCEPTION BEGIN END;
                  FOR other IN (SELECT id FROM information_schema.processlist WHERE db = 'test' AND id <> CONNECTION_ID()) DO
                    KILL other.id;
                  END FOR;
                END""");
    }
}
