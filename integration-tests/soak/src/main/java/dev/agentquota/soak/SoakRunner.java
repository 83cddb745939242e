package dev.agentquota.soak;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import dev.agentquota.soak.SoakCluster.ServerProcess;
import dev.agentquota.soak.SoakLogEntry.EventType;
import java.io.IOException;
import java.math.BigDecimal;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;

/** Runs the soak scenario, logs each event that it causes, and passes the logs to {@link SoakChecker}. */
final class SoakRunner {
    /** The bottleneck is tokens in the first element, slots in the second and requests in the third. */
    private static final List<TotalLimits> LIMIT_CYCLE =
            List.of(new TotalLimits(9, 1200, 16), new TotalLimits(10, 4000, 4), new TotalLimits(10, 4000, 16));

    private static final TotalLimits INITIAL_LIMITS = LIMIT_CYCLE.get(2);
    private static final long TICK_MILLIS = 5000;
    private static final int TICKS_PER_MINUTE = 12;
    private static final int STORE_CRASH_TICK = 3;

    /** Five minutes, so that the nodes can replay every write that the store loses. */
    private static final int MAX_DATA_LOSS_TICKS = 5 * TICKS_PER_MINUTE;

    private static final long LEASE_MILLIS = 15_000;
    private static final Pattern BILLING_LOG_PATTERN = Pattern.compile("(?m)^(\\S+) .* Billed (\\S+) usd for (\\S+)$");

    private final SoakCluster cluster;
    private final SoakLog eventLog;
    private final boolean injectDefect;
    private final List<ServerProcess> nodes = new ArrayList<>();
    private final SoakStore store;
    private int startCount;

    private SoakRunner(SoakCluster cluster, SoakStore store, SoakLog eventLog, boolean injectDefect) {
        this.cluster = cluster;
        this.store = store;
        this.eventLog = eventLog;
        this.injectDefect = injectDefect;
    }

    /**
     * Runs the soak test. The arguments are the run directory, the duration in minutes, whether to inject a defect,
     * PostgreSQL's binary directory (empty for Redis), and the store's command line.
     */
    public static void main(String[] arguments) {
        Path runDirectory = Path.of(arguments[0]);
        List<String> command = List.of(arguments).subList(4, arguments.length);
        System.err.println("The logs are in " + runDirectory);
        try {
            SoakCluster cluster = new SoakCluster(runDirectory);
            SoakStore store = arguments[3].isEmpty()
                    ? new RedisSoakStore(cluster, command)
                    : new PostgresSoakStore(cluster, Path.of(arguments[3]), command);
            new SoakRunner(cluster, store, new SoakLog(runDirectory, "events"), Boolean.parseBoolean(arguments[2]))
                    .runScenario(Integer.parseInt(arguments[1]));
            SoakChecker.main(new String[] {runDirectory.toString()});
        } catch (IOException | InterruptedException | RuntimeException e) {
            System.err.println("The soak run aborted: " + e);
            System.exit(2);
        }
    }

    private void runScenario(int minutes) throws IOException, InterruptedException {
        eventLog.writeEntry(EventType.RECONFIGURE, INITIAL_LIMITS);
        eventLog.writeEntry(EventType.RECONFIGURED, "-");
        store.start();
        nodes.add(cluster.startNode("node1", INITIAL_LIMITS, store.getNodeArguments(true)));
        nodes.get(0).awaitOutput(SoakCluster.READY_MESSAGE);
        nodes.add(startNode(1));
        nodes.add(startNode(2));
        awaitNodes();
        for (ServerProcess node : nodes) {
            node.sendCommand("go");
        }
        eventLog.writeEntry(EventType.START, "-");
        int tickCount = minutes * TICKS_PER_MINUTE;
        for (int tick = 0; tick < tickCount; tick++) {
            long nextTickAt = System.currentTimeMillis() + TICK_MILLIS;
            injectFaults(tick, tick < Math.min(tickCount / 6, MAX_DATA_LOSS_TICKS));
            // Memory samples are comparable only after warm-up, and the store's size only while it is up.
            if (tick >= tickCount / 2 && tick % TICKS_PER_MINUTE != STORE_CRASH_TICK) {
                nodes.get(0).sendCommand("heap");
                eventLog.writeEntry(EventType.STORE_SIZE, store.measureSizeBytes());
            }
            if (tick % TICKS_PER_MINUTE >= 6 && tick < tickCount - 2) {
                sendDuplicateCredit(tick);
            }
            Thread.sleep(Math.max(0, nextTickAt - System.currentTimeMillis()));
        }
        finishScenario();
    }

    /**
     * Crashes the store every minute and advances {@code LIMIT_CYCLE} every 30 seconds, so that each fault occurs under
     * each set of limits. While {@code losesData}, no node is replaced, because only a running node can replay its
     * writes.
     */
    private void injectFaults(int tick, boolean losesData) throws IOException, InterruptedException {
        if (tick % 6 == 0) {
            reconfigureLimits(LIMIT_CYCLE.get(tick / 6 % LIMIT_CYCLE.size()));
        }
        int index = selectNodeToReplace(tick);
        switch (tick % TICKS_PER_MINUTE) {
            case STORE_CRASH_TICK -> {
                eventLog.writeEntry(EventType.STORE_STOP, losesData && store.discardData() ? "empty" : "saved");
                store.crash();
            }
            case STORE_CRASH_TICK + 1 -> {
                store.start();
                eventLog.writeEntry(EventType.STORE_RESTARTED, store.getRecoveryMillis());
            }
            case 7 -> {
                if (!losesData) {
                    stopNode(index, tick / TICKS_PER_MINUTE % 2 == 0 ? EventType.KILL : EventType.TERMINATE);
                    nodes.set(index, startNode(index));
                    nodes.get(index).sendCommand("go");
                }
            }
            default -> {}
        }
    }

    /** Alternates between the second and third nodes, so that each is killed once and terminated once. */
    private static int selectNodeToReplace(int tick) {
        return 1 + tick / (2 * TICKS_PER_MINUTE) % 2;
    }

    /** Kills a node under load, so that the probe also verifies that its slots and holds are released within two leases. */
    private void finishScenario() throws IOException, InterruptedException {
        awaitNodes();
        eventLog.writeEntry(EventType.END, "-");
        nodes.get(0).sendCommand("stop");
        nodes.get(1).sendCommand("stop");
        stopNode(2, EventType.KILL);
        Thread.sleep(2 * LEASE_MILLIS);
        nodes.get(0).sendCommand("probe");
        nodes.get(0).awaitOutput(SoakCluster.PROBE_DONE_MESSAGE);
        store.crash();
        importProviderBill();
    }

    /** Sends the same credit through two nodes, as a retried payment webhook would. */
    private void sendDuplicateCredit(int tick) throws IOException, InterruptedException {
        String creditId = "payment-" + tick;
        eventLog.writeEntry(EventType.CREDIT, SoakSettings.CREDIT_AMOUNT);
        cluster.addCredit(nodes.get(0), SoakSettings.PREPAID_TENANT, SoakSettings.CREDIT_AMOUNT, creditId);
        cluster.addCredit(
                nodes.get(3 - selectNodeToReplace(tick)),
                SoakSettings.PREPAID_TENANT,
                SoakSettings.CREDIT_AMOUNT,
                creditId);
    }

    private void importProviderBill() throws IOException {
        for (MatchResult match : BILLING_LOG_PATTERN
                .matcher(Files.readString(nodes.get(0).outputFile(), ISO_8859_1))
                .results()
                .toList()) {
            long timestamp = OffsetDateTime.parse(match.group(1)).toInstant().toEpochMilli();
            eventLog.writeEntry(new SoakLogEntry(
                    timestamp,
                    EventType.BILL,
                    match.group(3),
                    "" + SoakSettings.toNanoUsd(new BigDecimal(match.group(2)))));
        }
    }

    /**
     * Starts a node that uses the first node's provider. With {@code injectDefect}, the third node uses a local store
     * instead of the shared one.
     */
    private ServerProcess startNode(int index) throws IOException, InterruptedException {
        String providerUrl = nodes.get(0).awaitOutput("Simulated provider at (\\S+)\\s");
        List<String> arguments = new ArrayList<>(
                injectDefect && index == 2 ? List.of("--agent-quota.store=local") : store.getNodeArguments(false));
        arguments.add("--spring.ai.openai.base-url=" + providerUrl);
        return cluster.startNode("node" + (index + 1) + "-" + ++startCount, INITIAL_LIMITS, arguments);
    }

    private void awaitNodes() throws IOException, InterruptedException {
        for (ServerProcess node : nodes) {
            node.awaitOutput(SoakCluster.READY_MESSAGE);
        }
    }

    /** Stops a node in the middle of a run. */
    private void stopNode(int index, EventType method) throws IOException, InterruptedException {
        ServerProcess node = nodes.get(index);
        node.awaitOutput(SoakCluster.READY_MESSAGE);
        node.sendCommand("run");
        node.awaitOutput(SoakCluster.RUN_STARTED_MESSAGE);
        eventLog.writeEntry(method, node.name(), "-");
        if (method == EventType.KILL) {
            node.kill();
        } else {
            node.terminate();
        }
    }

    private void reconfigureLimits(TotalLimits limits) throws IOException, InterruptedException {
        eventLog.writeEntry(EventType.RECONFIGURE, limits);
        cluster.setOverride(nodes.get(0), "total.rate", limits.formatRate());
        cluster.setOverride(nodes.get(0), "total.concurrency", limits.slots());
        eventLog.writeEntry(EventType.RECONFIGURED, "-");
    }
}
