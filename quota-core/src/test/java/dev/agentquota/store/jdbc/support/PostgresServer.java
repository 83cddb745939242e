package dev.agentquota.store.jdbc.support;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;

/** A PostgreSQL server. It refuses to run as root, so under root it runs as the user {@code nobody}. */
public class PostgresServer extends DatabaseServer {
    private final String fsync;

    PostgresServer(String fsync) {
        this.fsync = fsync;
    }

    static List<String> buildCommand(String programName, String... arguments) {
        File[] versions = Objects.requireNonNullElse(new File("/usr/lib/postgresql").listFiles(), new File[0]);
        List<String> command = new ArrayList<>(getServerUserPrefix());
        command.add(findProgram(
                programName,
                "postgresql",
                Stream.of(versions).sorted(Comparator.reverseOrder()).map(version -> new File(version, "bin"))));
        command.addAll(List.of(arguments));
        return command;
    }

    /** Starts an asynchronous streaming replica of {@code primary}. */
    public static PostgresServer startStandbyOf(DatabaseServer primary) {
        PostgresServer standby = new PostgresServer("off") {
            @Override
            void initializeDataDirectory() throws IOException {
                grantDirectoryToServerUser(directory);
                runCommand(buildCommand(
                        "pg_basebackup",
                        "-D",
                        "data",
                        "-h",
                        "127.0.0.1",
                        "-p",
                        Integer.toString(primary.port),
                        "-U",
                        "test",
                        "--write-recovery-conf",
                        "--checkpoint=fast",
                        "--no-sync"));
            }
        };
        standby.initializeAndStart();
        return standby;
    }

    /** Makes this standby fall behind its primary for good. */
    public void stopReplication() {
        executeSql(getUrl(), "ALTER SYSTEM SET primary_conninfo = ''");
        executeSql(getUrl(), "SELECT pg_reload_conf()");
        while (!executeSql(getUrl(), "SELECT pid FROM pg_stat_wal_receiver").isEmpty()) {
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(20));
        }
    }

    public void promoteToPrimary() {
        executeSql(getUrl(), "SELECT pg_promote()");
    }

    /** Returns a URL that connects to whichever of this server and the one on {@code otherPort} is the primary. */
    public String getFailoverUrl(int otherPort) {
        return "jdbc:postgresql://127.0.0.1:" + otherPort + ",127.0.0.1:" + port
                + "/postgres?user=test&targetServerType=primary&hostRecheckSeconds=0";
    }

    static void grantDirectoryToServerUser(Path directory) throws IOException {
        if (isRoot()) {
            Files.setAttribute(directory, "unix:uid", 65534);
        }
    }

    static List<String> getServerUserPrefix() {
        return isRoot() ? List.of("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups") : List.of();
    }

    @Override
    void initializeDataDirectory() throws IOException {
        grantDirectoryToServerUser(directory);
        runCommand(buildCommand(
                "initdb", "-D", "data", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"));
    }

    @Override
    List<String> getStartCommand() {
        return buildCommand(
                "postgres",
                "-D",
                "data",
                "-h",
                "127.0.0.1",
                "-p",
                Integer.toString(port),
                "-k",
                "",
                "-c",
                "fsync=" + fsync);
    }

    /** Sends SIGQUIT, which unlike {@code kill -9} also terminates the child processes of the server. */
    @Override
    void killProcess(Process server) {
        runCommand(buildCommand("pg_ctl", "kill", "QUIT", Long.toString(server.pid())));
    }

    @Override
    public String getUrl(int targetPort) {
        return "jdbc:postgresql://127.0.0.1:" + targetPort + "/postgres?user=test";
    }

    @Override
    public void dropConnections() {
        executeSql(
                getUrl(),
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()");
    }
}
