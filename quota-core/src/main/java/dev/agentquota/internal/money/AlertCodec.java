package dev.agentquota.internal.money;

import dev.agentquota.Balance;
import dev.agentquota.BudgetAlertEvent;
import dev.agentquota.internal.plan.AmountConverter;
import dev.agentquota.store.BinaryReader;
import dev.agentquota.store.BinaryWriter;
import dev.agentquota.store.StoredAlert;
import java.math.BigDecimal;
import java.time.Instant;
import java.util.Objects;
import java.util.Optional;

/** Converts an alert to and from its stored form. */
final class AlertCodec {
    private AlertCodec() {}

    static StoredAlert encodeAlert(BudgetAlertEvent alert) {
        Balance balance = alert.balance();
        return new StoredAlert(
                alert.id(),
                alert.quota(),
                alert.key(),
                new BinaryWriter(128)
                        .writeDouble(alert.threshold())
                        .writeString(balance.unit())
                        .writeString(balance.budget())
                        .writeDecimal(balance.limit())
                        .writeDecimal(balance.spent())
                        .writeDecimal(balance.held())
                        .writeDecimal(balance.credit())
                        .writeDecimal(balance.remaining())
                        .writeNullableString(Objects.toString(balance.beganAt(), null))
                        .writeString(balance.resetsAt().toString())
                        .toByteArray());
    }

    static BudgetAlertEvent decodeAlert(StoredAlert alert) {
        BinaryReader reader = new BinaryReader(alert.payload());
        return new BudgetAlertEvent(
                alert.id(),
                alert.quota(),
                alert.key(),
                reader.readDouble(),
                new Balance(
                        alert.quota(),
                        alert.key(),
                        reader.readString(),
                        reader.readString(),
                        readAmount(reader),
                        readAmount(reader),
                        readAmount(reader),
                        readAmount(reader),
                        readAmount(reader),
                        Optional.ofNullable(reader.readNullableString())
                                .map(Instant::parse)
                                .orElse(null),
                        Instant.parse(reader.readString())));
    }

    private static BigDecimal readAmount(BinaryReader reader) {
        return AmountConverter.normalizeScale(reader.readDecimal());
    }
}
