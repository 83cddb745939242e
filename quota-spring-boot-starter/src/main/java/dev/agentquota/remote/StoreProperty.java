package dev.agentquota.remote;

import java.util.function.Consumer;
import org.springframework.boot.context.properties.source.InvalidConfigurationPropertyValueException;

/** Applies a property to a store's builder, and names the property if the builder rejects the value. */
public final class StoreProperty {
    private StoreProperty() {}

    public static void apply(String name, String value, Consumer<String> setter) {
        try {
            setter.accept(value);
        } catch (IllegalArgumentException e) {
            throw new InvalidConfigurationPropertyValueException("agent-quota." + name, value, e.getMessage());
        }
    }
}
