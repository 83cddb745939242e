package dev.agentquota.autoconfigure;

import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.context.ApplicationEvent;
import org.springframework.context.event.SmartApplicationListener;
import org.springframework.core.env.ConfigurableEnvironment;

/** Applies all changed settings after a Spring Cloud refresh, or none if any is invalid. */
final class QuotaRefreshListener implements SmartApplicationListener {
    private static final Log LOG = LogFactory.getLog(QuotaRefreshListener.class);

    /** A string literal, because Spring Cloud may be absent from the class path. */
    private static final String EVENT_CLASS_NAME =
            "org.springframework.cloud.context.environment.EnvironmentChangeEvent";

    private final ConfigurableEnvironment environment;
    private final QuotasFactory quotasFactory;
    private final ObjectProvider<Refreshable> refreshables;
    private final Map<String, String> startupProperties;

    QuotaRefreshListener(
            ConfigurableEnvironment environment,
            QuotasFactory quotasFactory,
            ObjectProvider<Refreshable> refreshables) {
        this.environment = environment;
        this.quotasFactory = quotasFactory;
        this.refreshables = refreshables;
        this.startupProperties = readProperties();
    }

    @Override
    public boolean supportsEventType(Class<? extends ApplicationEvent> type) {
        return type.getName().equals(EVENT_CLASS_NAME);
    }

    @Override
    public synchronized void onApplicationEvent(ApplicationEvent event) {
        List<Refreshable> components = refreshables.orderedStream().toList();
        try {
            List<Runnable> changes = components.stream()
                    .map(component -> component.prepareRefresh(environment))
                    .toList();
            // reconfigure() validates and applies in one step, so it must be the last operation that can fail.
            quotasFactory.reconfigure();
            changes.forEach(Runnable::run);
        } catch (RuntimeException e) {
            LOG.error("Refresh rejected; quotas and prices are unchanged. " + e.getMessage());
            LOG.debug("The refresh failed", e);
            return;
        }
        warnIfRestartRequired(components);
    }

    private void warnIfRestartRequired(List<Refreshable> components) {
        Map<String, String> currentProperties = readProperties();
        List<String> pendingNames = Stream.concat(
                        startupProperties.keySet().stream(), currentProperties.keySet().stream())
                .filter(name -> !Objects.equals(startupProperties.get(name), currentProperties.get(name)))
                .filter(name -> !name.startsWith("quotas")
                        && components.stream().noneMatch(component -> component.supportsProperty(name)))
                .map(name -> "agent-quota." + name)
                .distinct()
                .sorted()
                .toList();
        if (!pendingNames.isEmpty()) {
            LOG.warn("Changed properties take effect only at the next start: " + pendingNames);
        }
    }

    private Map<String, String> readProperties() {
        Map<String, String> values = new HashMap<>();
        for (RawProperty property : RawProperty.of(environment)) {
            values.putIfAbsent(property.relativeName().toLowerCase(Locale.ROOT), property.getRawValue());
        }
        return values;
    }
}
