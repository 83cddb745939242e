package dev.agentquota.autoconfigure;

import dev.agentquota.ManualTimeSource;
import dev.agentquota.QuotasBuilder;
import dev.agentquota.aop.model.QuotaSetupException;
import dev.agentquota.spi.DurabilityRequirements;
import dev.agentquota.spi.QuotaIntegration;
import dev.agentquota.store.file.FileStore;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.cloud.CloudPlatform;
import org.springframework.core.env.Environment;
import org.springframework.util.StringUtils;

/**
 * Selects between the local store and the file store, unless a bean or a customizer supplies another store.
 *
 * <p>If {@code agent-quota.store} is unset, the selection depends on the quotas, which annotations can define whenever
 * a bean is created. A standby file store therefore acts as the local store until the first budget starts it.
 */
final class EmbeddedStoreSelector {
    private final Environment environment;
    private final QuotaProperties properties;
    private @Nullable FileStore standbyStore;

    EmbeddedStoreSelector(Environment environment, QuotaProperties properties) {
        this.environment = environment;
        this.properties = properties;
    }

    void addTo(QuotasBuilder builder) {
        if (!properties.enabled()) {
            return;
        }
        if (properties.store() == QuotaProperties.Store.FILE) {
            builder.store(FileStore.in(resolveDirectory()));
        } else if (properties.store() == null && !isInSpringTest()) {
            standbyStore = FileStore.standingBy(resolveDirectory());
            builder.store(standbyStore);
        }
    }

    void watchDurability(QuotaIntegration quotas) {
        FileStore store = standbyStore;
        if (store == null || quotas.getStore() != store || quotas.getTimeSource() instanceof ManualTimeSource) {
            return;
        }
        quotas.setDurabilityValidator((quota, durability) -> {
            if (durability == DurabilityRequirements.COST_BUDGET) {
                requirePersistentDisk(quota);
            }
            if (durability != DurabilityRequirements.NONE) {
                store.start();
            }
        });
    }

    private void requirePersistentDisk(String quota) {
        CloudPlatform platform = CloudPlatform.getActive(environment);
        if (platform != null && platform != CloudPlatform.NONE) {
            throw new QuotaSetupException(
                    "agent-quota.store",
                    "it is not set, and quota '" + quota + "' has a cost budget. On " + platform
                            + " disks and replicas are ephemeral, so recorded spend would be lost. Set it to"
                            + " jdbc or redis; to file, for one replica with agent-quota.file.directory on a persistent"
                            + " volume; or to local, to reset budgets at each startup");
        }
    }

    private Path resolveDirectory() {
        String configuredDirectory = properties.file().directory();
        try {
            return StringUtils.hasText(configuredDirectory)
                    ? Path.of(configuredDirectory.strip())
                    : Path.of(".agent-quota", encodeApplicationName());
        } catch (InvalidPathException e) {
            throw new QuotaSetupException(
                    "agent-quota.file.directory",
                    "'" + configuredDirectory + "' is not a valid path: " + e.getReason());
        }
    }

    /** Encodes the application's name as a single safe path segment. Distinct names get distinct segments. */
    private String encodeApplicationName() {
        String name = environment.getProperty("spring.application.name", "").strip();
        return URLEncoder.encode(name.isEmpty() ? "application" : name, StandardCharsets.UTF_8)
                .replaceAll("^\\.", "%2E")
                .replace("*", "%2A");
    }

    /** Returns whether Spring's test support is creating this context, detected from the stack as DevTools does. */
    private static boolean isInSpringTest() {
        return StackWalker.getInstance()
                .walk(frames -> frames.map(StackWalker.StackFrame::getClassName)
                        .anyMatch(name -> name.startsWith("org.springframework.test.context.")
                                || name.startsWith("org.springframework.boot.test.context.")));
    }
}
