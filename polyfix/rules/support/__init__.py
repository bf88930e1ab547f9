"""What several families of rules share. No rule is declared here."""
