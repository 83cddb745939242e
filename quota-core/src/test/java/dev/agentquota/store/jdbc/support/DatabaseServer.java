package dev.agentquota.store.jdbc.support;

import static java.util.Objects.requireNonNull;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** A dedicated database server on a free loopback port. Closing it deletes its data. */
public abstract class DatabaseServer implements AutoCloseable {
    private static final Duration STARTUP_TIMEOUT = Duration.ofMinutes(2);

    public final int port;
    final Path directory;
    private final Thread shutdownHook = new Thread(this::stopAndDeleteData);
    private @Nullable Process process;

    DatabaseServer() {
        try {
            port = findFreePort();
            directory = Files.createTempDirectory("agent-quota-sql");
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        Runtime.getRuntime().addShutdownHook(shutdownHook);
    }

    /** Starts PostgreSQL with {@code fsync=off}, which still loses no data in a process {@link #crash()}. */
    public static DatabaseServer startPostgres() {
        return new PostgresServer("off").initializeAndStart();
    }

    /** Starts PostgreSQL with the default durability. */
    public static DatabaseServer startDurablePostgres() {
        return new PostgresServer("on").initializeAndStart();
    }

    /** Starts MariaDB, or MySQL with {@code -Dmysql}. */
    public static DatabaseServer startMariaDb() {
        return (Boolean.getBoolean("mysql") ? new MySqlServer() : new MariaDbServer()).initializeAndStart();
    }

    /** Starts MariaDB with a binary log in {@code format}. */
    public static DatabaseServer startMariaDbWithBinaryLog(String format) {
        return new MariaDbServer("--log-bin=binlog", "--binlog-format=" + format).initializeAndStart();
    }

    public static DatabaseServer startPgBouncer(DatabaseServer postgres) {
        return new PgBouncerServer(postgres).initializeAndStart();
    }

    /** Returns a free port below the ephemeral range, so that it is still free for a restart. */
    private static int findFreePort() {
        while (true) {
            int port = new Random().nextInt(11_000, 21_000);
            try (ServerSocket socket = new ServerSocket(port, 1, InetAddress.getLoopbackAddress())) {
                return socket.getLocalPort();
            } catch (IOException ignored) {
                // The port is in use; try another.
            }
        }
    }

    abstract void initializeDataDirectory() throws IOException;

    abstract List<String> getStartCommand();

    abstract void killProcess(Process server);

    /** Returns the JDBC URL, including the user, for {@code targetPort}, which may belong to a proxy. */
    public abstract String getUrl(int targetPort);

    /** Terminates all client connections. */
    public abstract void dropConnections();

    public String getUrl() {
        return getUrl(port);
    }

    final DatabaseServer initializeAndStart() {
        try {
            initializeDataDirectory();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        start();
        return this;
    }

    public void start() {
        Process started = startProcess(getStartCommand());
        process = started;
        long deadline = System.nanoTime() + STARTUP_TIMEOUT.toNanos();
        while (true) {
            try (Connection connection = DriverManager.getConnection(getUrl())) {
                return;
            } catch (SQLException e) {
                if (!started.isAlive() || System.nanoTime() - deadline > 0) {
                    throw new IllegalStateException("The server did not start: " + readLog(), e);
                }
                LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(50));
            }
        }
    }

    /** Kills the server without a clean shutdown, so that the next start runs crash recovery. */
    public void crash() {
        Process running = process;
        if (running != null && running.isAlive()) {
            killProcess(running);
            running.onExit().join();
        }
    }

    /** Runs a statement, and returns the first column of its result if it has one. */
    public static List<String> executeSql(String url, String sql) {
        try (Connection connection = DriverManager.getConnection(url);
                Statement statement = connection.createStatement()) {
            List<String> column = new ArrayList<>();
            if (statement.execute(sql)) {
                for (ResultSet rows = statement.getResultSet(); rows.next(); ) {
                    column.add(rows.getString(1));
                }
            }
            return column;
        } catch (SQLException e) {
            throw new IllegalStateException(sql, e);
        }
    }

    static boolean isRoot() {
        return System.getProperty("user.name").equals("root");
    }

    /** Finds the executable {@code name} on the PATH, or else in {@code fallbackDirectories}. */
    static String findProgram(String name, String debianPackage, Stream<File> fallbackDirectories) {
        return Stream.concat(
                        Stream.of(requireNonNull(System.getenv("PATH")).split(File.pathSeparator, -1))
                                .map(File::new),
                        fallbackDirectories)
                .map(directory -> new File(directory, name))
                .filter(File::canExecute)
                .findFirst()
                .orElseThrow(() -> new IllegalStateException(
                        "This needs " + name + " on the PATH. On Debian: sudo apt-get install " + debianPackage))
                .toString();
    }

    final void runCommand(List<String> command) {
        if (startProcess(command).onExit().join().exitValue() != 0) {
            throw new IllegalStateException(command + " failed: " + readLog());
        }
    }

    private Process startProcess(List<String> command) {
        try {
            return new ProcessBuilder(command)
                    .directory(directory.toFile())
                    .redirectErrorStream(true)
                    .redirectOutput(ProcessBuilder.Redirect.appendTo(
                            directory.resolve("log").toFile()))
                    .start();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private String readLog() {
        try {
            return Files.readString(directory.resolve("log"));
        } catch (IOException e) {
            return e.toString();
        }
    }

    @Override
    public void close() {
        Runtime.getRuntime().removeShutdownHook(shutdownHook);
        stopAndDeleteData();
    }

    private void stopAndDeleteData() {
        crash();
        runCommand(List.of("rm", "-rf", directory.toString()));
    }
}
