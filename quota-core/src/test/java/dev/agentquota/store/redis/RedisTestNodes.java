package dev.agentquota.store.redis;

import static org.assertj.core.api.Assertions.assertThat;

import dev.agentquota.QuotaRequest;
import dev.agentquota.Quotas;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.store.redis.support.RedisServer;
import io.lettuce.core.RedisClient;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.resource.ClientResources;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/**
 * The nodes of one test: in-process {@code Quotas} instances, each with its own connections, under one unique key
 * prefix.
 */
final class RedisTestNodes implements AfterEachCallback {
    static final QuotaRequest REQUEST = QuotaRequest.of("q");

    final String prefix = "test-" + UUID.randomUUID();
    private final ClientResources resources = ClientResources.create();
    private final Deque<AutoCloseable> closeables = new ArrayDeque<>();
    private final Map<Quotas, GrantTrackingStore> stores = new HashMap<>();

    /** Customizes the stores of the nodes that start after it is set. */
    Consumer<RedisStore.Builder> storeSettings = store -> {};

    Consumer<QuotasBuilder> quotaSettings = quotas -> {};

    <T extends AutoCloseable> T closeAfterTest(T resource) {
        closeables.push(resource);
        return resource;
    }

    RedisClient createClient(String uri) {
        RedisClient client = RedisClient.create(resources, uri);
        closeables.push(client::shutdown);
        return client;
    }

    /** Starts a node whose quota {@code q} has these settings, each written as {@code path: value}. */
    Quotas startNode(String uri, String... settings) {
        return startNode(RedisStore.using(createClient(uri)), settings);
    }

    Quotas startNodeOnCluster(String uri, String... settings) {
        RedisClusterClient client = RedisClusterClient.create(resources, uri);
        closeables.push(client::shutdown);
        return startNode(RedisStore.using(client), settings);
    }

    private Quotas startNode(RedisStore.Builder builder, String... settings) {
        storeSettings.accept(builder.prefix(prefix).timeout(RedisServer.TIMEOUT));
        GrantTrackingStore store = new GrantTrackingStore(builder);
        closeables.push(store::closeOpenGrants);
        QuotasBuilder quotas = Quotas.builder().store(store.createProxy());
        for (String setting : settings) {
            String[] pathAndValue = setting.split(": ", 2);
            quotas.quota("q", q -> q.set(pathAndValue[0], pathAndValue[1]));
        }
        quotaSettings.accept(quotas);
        Quotas node = closeAfterTest(quotas.build());
        stores.put(node, store);
        return node;
    }

    RedisStore getStore(Quotas node) {
        return stores.get(node).delegate;
    }

    boolean isStoreClosed(Quotas node) {
        return stores.get(node).closeCount.get() > 0;
    }

    /**
     * Waits until {@code nodes} are connected to Redis, have discovered each other and have flushed their pending
     * writes.
     */
    void awaitConnected(Quotas... nodes) {
        RedisServer.waitUntil(() -> Stream.of(nodes)
                .map(node -> getStore(node).status())
                .allMatch(status -> status.reachable() && status.nodes() >= nodes.length));
        Stream.of(nodes).forEach(Quotas::snapshots);
    }

    void awaitDisconnected(Quotas... nodes) {
        RedisServer.waitUntil(
                () -> Stream.of(nodes).noneMatch(node -> getStore(node).status().reachable()));
    }

    /** Makes {@code callCount} calls and returns the number admitted. Their permits stay open. */
    static int countAdmitted(Quotas node, QuotaRequest request, int callCount) {
        return (int) IntStream.range(0, callCount)
                .filter(call -> node.tryAcquire(request).admitted())
                .count();
    }

    /** Returns the remaining capacity of the first total limit. */
    static double getRemaining(Quotas node) {
        return node.snapshot("q").total().get(0).remaining();
    }

    @Override
    public void afterEach(ExtensionContext context) throws Exception {
        while (!closeables.isEmpty()) {
            closeables.pop().close();
        }
        resources.shutdown(0, 1, TimeUnit.SECONDS).get();
        assertThat(stores.values())
                .allSatisfy(store -> assertThat(store.closeCount).hasValue(1));
    }
}
