package dev.agentquota.soak;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.regex.Pattern;

/** Starts the processes of a soak run, all on the loopback interface, and sends them requests. */
final class SoakCluster {
    static final String READY_MESSAGE = "Ready for load";
    static final String RUN_STARTED_MESSAGE = "Started a run";
    static final String PROBE_DONE_MESSAGE = "Probed the slots";

    static final String LOOPBACK = InetAddress.getLoopbackAddress().getHostAddress();
    static final Duration TIMEOUT = Duration.ofMinutes(3);

    private static final String SAMPLE_JAR = "sample-app.jar";

    private final Path runDirectory;
    private final String password = UUID.randomUUID().toString();
    private final HttpClient httpClient = HttpClient.newHttpClient();

    SoakCluster(Path runDirectory) {
        this.runDirectory = runDirectory;
        Runtime.getRuntime()
                .addShutdownHook(new Thread(
                        () -> ProcessHandle.current().descendants().toList().forEach(ProcessHandle::destroyForcibly)));
    }

    static int findFreePort() throws IOException {
        try (ServerSocket socket = new ServerSocket(0, 0, InetAddress.getLoopbackAddress())) {
            return socket.getLocalPort();
        }
    }

    /** Starts the sample's jar with {@link LoadGenerator} added, without waiting for it to become ready. */
    ServerProcess startNode(String name, TotalLimits limits, List<String> extraArguments) throws IOException {
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Xmx256m",
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-XX:MarkSweepDeadRatio=0", // a full collection leaves no garbage
                "-Dloader.path=classes",
                "-cp",
                SAMPLE_JAR,
                "org.springframework.boot.loader.launch.PropertiesLauncher",
                "--spring.main.sources=dev.agentquota.soak.LoadGenerator",
                "--soak.node=" + name,
                "--server.port=0",
                "--logging.level.dev.agentquota.sample.demo=debug", // the provider's bill
                "--spring.ai.openai.chat.model=gpt-4.1-nano",
                "--spring.ai.openai.chat.max-completion-tokens=200", // estimates stay above the real cost
                "--agent-quota.quotas.llm.total.rate=" + limits.formatRate(),
                "--agent-quota.quotas.llm.total.concurrency=" + limits.slots()));
        command.addAll(SoakSettings.getNodeArguments());
        command.addAll(extraArguments);
        return startProcess(name, command);
    }

    /** Overrides a setting of the {@code llm} quota through a node's Actuator endpoint. */
    void setOverride(ServerProcess node, String setting, Object value) throws IOException, InterruptedException {
        postToActuator(node, SoakSettings.LLM_QUOTA, "{\"setting\":\"%s\",\"value\":\"%s\"}".formatted(setting, value));
    }

    void addCredit(ServerProcess node, String tenant, long amount, String id) throws IOException, InterruptedException {
        postToActuator(
                node,
                "budget/credits",
                "{\"key\":\"%s\",\"amount\":\"%s\",\"id\":\"%s\"}"
                        .formatted(tenant, SoakSettings.formatUsd(amount), id));
    }

    /** Retries while the node returns 503 because its store is unreachable. Both kinds of write are idempotent. */
    private void postToActuator(ServerProcess node, String path, String json) throws IOException, InterruptedException {
        String port = node.awaitOutput("Tomcat started on port (\\d+)");
        HttpRequest request = HttpRequest.newBuilder(
                        URI.create("http://" + LOOPBACK + ":" + port + "/actuator/quotas/" + path))
                .timeout(TIMEOUT)
                .header(
                        "Authorization",
                        "Basic " + Base64.getEncoder().encodeToString(("operator:" + password).getBytes(UTF_8)))
                .header("Content-Type", "application/json")
                .POST(HttpRequest.BodyPublishers.ofString(json))
                .build();
        HttpResponse<String> response = httpClient.send(request, HttpResponse.BodyHandlers.ofString());
        for (int attemptCount = 1; response.statusCode() == 503 && attemptCount < 20; attemptCount++) {
            Thread.sleep(500);
            response = httpClient.send(request, HttpResponse.BodyHandlers.ofString());
        }
        if (response.statusCode() != 200) {
            throw new IOException("POST " + path + " with body " + json + " returned status " + response.statusCode()
                    + ": " + response.body());
        }
    }

    ServerProcess startProcess(String name, List<String> command) throws IOException {
        Path outputFile = runDirectory.resolve(name + ".out");
        ProcessBuilder builder = new ProcessBuilder(command)
                .directory(runDirectory.toFile())
                .redirectErrorStream(true)
                .redirectOutput(outputFile.toFile());
        // Inherited environment variables could point a node at a real provider or another store.
        builder.environment().clear();
        builder.environment().put("SPRING_SECURITY_USER_PASSWORD", password);
        return new ServerProcess(name, builder.start(), outputFile);
    }

    static Optional<String> findMatch(String pattern, String text) {
        return Pattern.compile(pattern)
                .matcher(text)
                .results()
                .findFirst()
                .map(match -> match.group(match.groupCount()));
    }

    record ServerProcess(String name, Process process, Path outputFile) {
        /**
         * Waits for {@code pattern} in the output, and returns its last group, or the whole match if it has no group.
         */
        String awaitOutput(String pattern) throws IOException, InterruptedException {
            Instant deadline = Instant.now().plus(TIMEOUT);
            while (process.isAlive() && Instant.now().isBefore(deadline)) {
                Optional<String> match = findMatch(pattern, Files.readString(outputFile, ISO_8859_1));
                if (match.isPresent()) {
                    return match.get();
                }
                Thread.sleep(50);
            }
            throw new IOException(
                    name + " exited or did not log '" + pattern + "' within " + TIMEOUT + "; see " + outputFile);
        }

        void sendCommand(String command) throws IOException {
            process.getOutputStream().write((command + "\n").getBytes(UTF_8));
            process.getOutputStream().flush();
        }

        /** Sends SIGTERM. {@link Process#destroy} would also close standard input, which halts the node. */
        void terminate() {
            process.toHandle().destroy();
        }

        void kill() throws InterruptedException {
            process.destroyForcibly().waitFor();
        }
    }
}
