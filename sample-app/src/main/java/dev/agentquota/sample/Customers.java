package dev.agentquota.sample;

import dev.agentquota.Balance;
import dev.agentquota.KeySettingsSource;
import dev.agentquota.Quotas;
import java.math.BigDecimal;
import java.util.List;
import java.util.Map;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;

/**
 * The paying customers. A customer's row selects its tier of the quota {@code budget}, and a payment adds credit to
 * that quota.
 */
@Service
public class Customers implements KeySettingsSource {
    private final JdbcClient jdbc;
    private final Quotas quotas;

    Customers(JdbcClient jdbc, Quotas quotas) {
        this.jdbc = jdbc;
        this.quotas = quotas;
    }

    @Override
    public Map<String, String> settingsOf(String customer) {
        return jdbc.sql("SELECT plan, billing_day FROM customer WHERE id = ?")
                .param(customer)
                .query((row, rowNumber) ->
                        Map.of("tier", row.getString("plan"), "renews-on", row.getString("billing_day")))
                .optional()
                .orElse(Map.of());
    }

    public List<Balance> getBalances() {
        return jdbc.sql("SELECT id FROM customer ORDER BY id").query(String.class).list().stream()
                .map(customer -> quotas.balance("budget", customer, "usd"))
                .toList();
    }

    /** Handles a payment provider's webhook. It is idempotent: each {@code paymentId} is credited once. */
    public void recordPayment(String customer, BigDecimal usd, String paymentId) {
        quotas.credit("budget", customer, usd.toPlainString() + " usd", paymentId);
    }
}
