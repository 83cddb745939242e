package dev.agentquota.fleet;

import static dev.agentquota.store.redis.support.RedisServer.waitUntil;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Runs each {@link RedisWorker} in its own JVM and measures over-admission from the calls that they print, independently of
 * the store.
 */
final class WorkerCluster implements AutoCloseable {
    record AdmittedCall(Process node, String quota, long startMicros, long endMicros) {}

    final List<Process> nodes = new ArrayList<>();
    private final Queue<AdmittedCall> calls = new ConcurrentLinkedQueue<>();
    private final AtomicInteger outageCount = new AtomicInteger();

    static Process launchJvm(Class<?> mainClass, String... arguments) throws IOException {
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-Dfleet.timeout=" + System.getProperty("fleet.timeout", "PT1S"),
                "-cp",
                System.getProperty("java.class.path"),
                mainClass.getName()));
        command.addAll(List.of(arguments));
        return new ProcessBuilder(command).redirectErrorStream(true).start();
    }

    Process startNode(String uri) throws IOException {
        Process node = launchJvm(RedisWorker.class, uri, Integer.toString(nodes.size()));
        nodes.add(node);
        Thread reader = new Thread(() -> node.inputReader().lines().forEach(line -> parseOutputLine(node, line)));
        reader.setDaemon(true);
        reader.start();
        return node;
    }

    /** Replaces the last node with a new process, which has no cached state. */
    Process replaceLastNode(String uri) throws IOException {
        Process oldNode = nodes.remove(nodes.size() - 1);
        oldNode.getOutputStream().close();
        oldNode.onExit().join();
        return startNode(uri);
    }

    private void parseOutputLine(Process node, String line) {
        if (line.matches("[a-z-]+ \\d+ \\d+")) {
            String[] fields = line.split(" ", -1);
            calls.add(new AdmittedCall(node, fields[0], Long.parseLong(fields[1]), Long.parseLong(fields[2])));
        } else if (!line.contains("DEBUG")) {
            System.out.println(node.pid() + ": " + line);
            outageCount.addAndGet(line.contains(" is unavailable") ? 1 : 0);
        }
    }

    /** Returns the number of outages that the nodes have logged. */
    int getOutageCount() {
        return outageCount.get();
    }

    List<AdmittedCall> getCalls(String quota, long sinceMicros) {
        return calls.stream()
                .filter(call -> call.quota.equals(quota) && call.startMicros >= sinceMicros)
                .sorted(Comparator.comparingLong(AdmittedCall::endMicros))
                .toList();
    }

    /** Waits until each of {@code targetNodes} has admitted {@code callsPerNode} more calls on {@code quota}. */
    @SuppressWarnings("ReferenceEquality") // compares identity
    void awaitCalls(String quota, int callsPerNode, List<Process> targetNodes) {
        long sinceMicros = RedisWorker.getEpochMicros();
        waitUntil(() -> targetNodes.stream()
                .allMatch(node -> getCalls(quota, sinceMicros).stream()
                                .filter(call -> call.node == node)
                                .count()
                        >= callsPerNode));
    }

    /**
     * Returns the maximum number of calls in excess of {@code burst + rate * t} over any interval of length {@code t}.
     */
    static int computeRateExcess(List<AdmittedCall> calls) {
        double maxExcess = 0;
        for (AdmittedCall first : calls) {
            int callCount = 0;
            for (AdmittedCall last : calls) {
                if (last.startMicros >= first.startMicros) {
                    maxExcess = Math.max(
                            maxExcess,
                            ++callCount
                                    - RedisWorker.RATE_PER_SECOND * (1 + (last.endMicros - first.startMicros) / 1e6));
                }
            }
        }
        return (int) Math.ceil(maxExcess);
    }

    /** Returns the maximum number of calls that ran concurrently. */
    static int computeMaxConcurrency(List<AdmittedCall> calls) {
        return calls.stream()
                .mapToInt(call -> (int) calls.stream()
                        .filter(other -> other.startMicros <= call.startMicros && call.startMicros < other.endMicros)
                        .count())
                .max()
                .orElse(0);
    }

    /** Closes the standard input of each node and waits until all of them have exited. */
    void stopNodes() throws IOException {
        for (Process node : nodes) {
            node.getOutputStream().close();
        }
        waitUntil(() -> nodes.stream().noneMatch(Process::isAlive));
    }

    @Override
    public void close() {
        nodes.forEach(node -> node.destroyForcibly().onExit().join());
    }
}
