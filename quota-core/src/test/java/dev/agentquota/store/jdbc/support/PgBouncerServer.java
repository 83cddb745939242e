package dev.agentquota.store.jdbc.support;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** PgBouncer in transaction mode, which hands each transaction the next of a few server connections. */
final class PgBouncerServer extends DatabaseServer {
    private final DatabaseServer postgres;

    PgBouncerServer(DatabaseServer postgres) {
        this.postgres = postgres;
    }

    @Override
    void initializeDataDirectory() throws IOException {
        PostgresServer.grantDirectoryToServerUser(directory);
        Files.writeString(directory.resolve("pgbouncer.ini"), """
                [databases]
                postgres = host=127.0.0.1 port=%d user=test
                [pgbouncer]
                listen_addr = 127.0.0.1
                listen_port = %d
                unix_socket_dir =
                auth_type = any
                pool_mode = transaction
                default_pool_size = 3
                server_round_robin = 1
                ignore_startup_parameters = extra_float_digits
                """.formatted(postgres.port, port));
    }

    @Override
    List<String> getStartCommand() {
        List<String> command = new ArrayList<>(PostgresServer.getServerUserPrefix());
        command.addAll(
                List.of(findProgram("pgbouncer", "pgbouncer", Stream.of(new File("/usr/sbin"))), "pgbouncer.ini"));
        return command;
    }

    @Override
    void killProcess(Process server) {
        server.destroyForcibly();
    }

    @Override
    public String getUrl(int targetPort) {
        return postgres.getUrl(targetPort);
    }

    @Override
    public void dropConnections() {
        postgres.dropConnections();
    }
}
