package dev.agentquota.soak;

import dev.agentquota.soak.SoakCluster.ServerProcess;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.stream.Stream;

/** A PostgreSQL server whose data directory scripts/soak has initialized. */
final class PostgresSoakStore implements SoakStore {
    private final SoakCluster cluster;
    private final Path binaryDirectory;
    private final List<String> command;
    private final int port = SoakCluster.findFreePort();
    private final Deque<ServerProcess> servers = new ArrayDeque<>();

    PostgresSoakStore(SoakCluster cluster, Path binaryDirectory, List<String> command) throws IOException {
        this.cluster = cluster;
        this.binaryDirectory = binaryDirectory;
        this.command = command;
    }

    @Override
    public List<String> getNodeArguments(boolean isFirstNode) {
        return List.of(
                "--spring.profiles.active=postgres",
                "--spring.sql.init.mode=" + (isFirstNode ? "always" : "never"),
                "--spring.datasource.hikari.maximum-pool-size=4",
                "--spring.datasource.url=jdbc:" + getUrl());
    }

    @Override
    public void start() throws IOException, InterruptedException {
        servers.push(cluster.startProcess(
                "postgres-" + servers.size(),
                Stream.concat(command.stream(), Stream.of("-p", "" + port)).toList()));
        servers.element().awaitOutput("ready to accept");
    }

    /**
     * Sends SIGQUIT, PostgreSQL's immediate shutdown: all its processes exit at once, and the next start recovers from
     * the WAL.
     */
    @Override
    public void crash() throws IOException, InterruptedException {
        Process server = servers.element().process();
        cluster.startProcess("kill", List.of("/bin/sh", "-c", "kill -QUIT " + server.pid()));
        server.waitFor();
    }

    /** HikariCP backs off for up to 5 s between connection attempts, and the nodes then rejoin within 2 s. */
    @Override
    public long getRecoveryMillis() {
        return 7000;
    }

    @Override
    public boolean discardData() {
        return false;
    }

    /** Measures a dump of the rows, since the size of the data files depends on when they were last vacuumed. */
    @Override
    public long measureSizeBytes() throws IOException, InterruptedException {
        ServerProcess dump = cluster.startProcess(
                "dump", List.of(binaryDirectory.resolve("pg_dump").toString(), "--data-only", getUrl()));
        if (dump.process().waitFor() != 0) {
            throw new IOException("pg_dump failed; see " + dump.outputFile());
        }
        return Files.size(dump.outputFile());
    }

    private String getUrl() {
        return "postgresql://" + SoakCluster.LOOPBACK + ":" + port + "/postgres?user=demo";
    }
}
