package dev.agentquota.deployment.support;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** An application in its own JVM, on the test's class path, with its output in a file. */
public final class ApplicationProcess implements AutoCloseable {
    public static final Duration TIMEOUT = Duration.ofMinutes(3);

    private final Process process;
    private final Path logFile;

    /** Arguments that start with {@code -D} go to the JVM, and the others to {@code main}. */
    public ApplicationProcess(Path directory, Class<?> mainClass, List<String> arguments) {
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-cp",
                System.getProperty("java.class.path")));
        arguments.stream().filter(argument -> argument.startsWith("-D")).forEach(command::add);
        command.add(mainClass.getName());
        arguments.stream().filter(argument -> !argument.startsWith("-D")).forEach(command::add);
        try {
            logFile = Files.createTempFile(directory, mainClass.getSimpleName(), ".log");
            process = new ProcessBuilder(command)
                    .redirectErrorStream(true)
                    .redirectOutput(logFile.toFile())
                    .start();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    public String readOutput() {
        try {
            return Files.readString(logFile);
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    public void awaitOutput(String expectedText) {
        await().atMost(TIMEOUT).until(() -> !process.isAlive() || readOutput().contains(expectedText));
        assertThat(readOutput()).contains(expectedText);
    }

    public void sendSigterm() {
        process.toHandle().destroy();
    }

    public void awaitExit() {
        await().atMost(TIMEOUT).until(() -> !process.isAlive());
    }

    @Override
    public void close() {
        process.destroyForcibly().onExit().join();
    }
}
