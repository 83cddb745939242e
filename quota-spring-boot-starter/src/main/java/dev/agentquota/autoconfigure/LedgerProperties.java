package dev.agentquota.autoconfigure;

import dev.agentquota.QuotasBuilder;
import dev.agentquota.aop.model.QuotaSetupException;
import dev.agentquota.limit.LimitGrammar;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.HashSet;
import java.util.Set;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.core.env.ConfigurableEnvironment;

/** Applies {@code agent-quota.ledger} and {@code agent-quota.units} to the builder. */
final class LedgerProperties {
    private static final Pattern UNIT_PROPERTY = Pattern.compile("(?i)units(?:\\.?\\[|[._])(.+?)]?");

    private LedgerProperties() {}

    static void applyTo(QuotasBuilder builder, QuotaProperties.Ledger ledger, ConfigurableEnvironment environment) {
        applyProperty(
                "retention",
                ledger.retention(),
                "from a day to 100 years, in days or weeks, such as 400d",
                text -> builder.ledgerRetention(parseRetention(text)));
        applyProperty(
                "record-retention",
                ledger.recordRetention(),
                "a duration of at most 100 years, such as 35d",
                text -> builder.recordRetention(parseRetention(text)));
        applyProperty(
                "max-records",
                ledger.maxRecords(),
                "a positive whole number, such as 100000 or 5M",
                text -> builder.maxRecords(
                        BigDecimal.valueOf(LimitGrammar.parseAmount(text)).longValueExact()));
        applyUnits(builder, environment);
    }

    /** Reads the raw properties, because Boot binds no map entry from a variable that starts with {@code AGENT_QUOTA_}. */
    private static void applyUnits(QuotasBuilder builder, ConfigurableEnvironment environment) {
        Set<String> definedNames = new HashSet<>();
        for (RawProperty property : RawProperty.of(environment)) {
            Matcher unit = UNIT_PROPERTY.matcher(property.relativeName());
            if (unit.matches() && definedNames.add(RawProperty.normalizeName(unit.group(1)))) {
                try {
                    builder.unit(unit.group(1), environment.resolveRequiredPlaceholders(property.getRawValue()));
                } catch (IllegalArgumentException e) {
                    throw property.createException(String.valueOf(e.getMessage()));
                }
            }
        }
    }

    private static void applyProperty(String name, @Nullable String value, String expected, Consumer<String> setter) {
        try {
            if (value != null && !value.isBlank()) {
                setter.accept(value.strip());
            }
        } catch (IllegalArgumentException | ArithmeticException _) {
            throw new QuotaSetupException("agent-quota.ledger." + name, "'" + value + "' must be " + expected);
        }
    }

    private static Duration parseRetention(String text) {
        return LimitGrammar.parseDuration(text.matches("\\d+") ? text + " days" : text);
    }
}
